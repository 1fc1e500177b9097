"""Requirements files, and how runs are judged against them."""
