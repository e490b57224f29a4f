"""The labelling page: a local server for a workspace, with its front end in `static/`."""
