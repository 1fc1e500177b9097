"""What the plots of several reports share."""
