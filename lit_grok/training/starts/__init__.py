"""What `init_from` may name, one a file. Each is called to give the weights that it loads."""
