"""How the processes of a job meet, and agree on their ranks."""
