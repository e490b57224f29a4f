"""The command line. A command parses options, calls one public function and prints its result."""
