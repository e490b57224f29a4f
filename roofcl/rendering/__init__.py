"""Procedural roof rendering, for the demo town and for pretraining the default weights."""
