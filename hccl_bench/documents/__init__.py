"""Reports as plain blocks, the formats that lay them out, and their language."""
