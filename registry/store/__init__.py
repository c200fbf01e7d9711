"""Tables, connections, bulk writes and migrating. Only this package knows SQL dialects."""
