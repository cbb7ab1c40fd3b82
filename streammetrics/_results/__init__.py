"""What a read returns, and how it is printed and plotted."""
