"""What an edge remembers, and how that is kept true."""
