"""What each command does. A workflow returns its results, prints nothing, and never exits the process."""
