"""What an example of each task is: its checks, its stored form and its batch form."""
