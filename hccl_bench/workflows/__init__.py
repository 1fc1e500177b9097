"""What the commands do. A workflow returns its result, prints nothing and never exits."""
