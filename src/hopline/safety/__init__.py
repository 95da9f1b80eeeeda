"""What keeps abuse out."""
