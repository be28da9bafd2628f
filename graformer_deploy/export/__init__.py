"""One writer for each target that a bundle can hold."""
