"""Starting, connecting and watching the ranks. Only a worker imports torch."""
