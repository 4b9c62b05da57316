"""What runs only inside a plugin, on the bindings that componentize-py makes."""
