"""What people add or correct. Each function works inside one writing transaction."""
