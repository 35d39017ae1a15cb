"""From a problem and a config to launches: compiling, workspaces, and all that is private to Triton or torch."""
