"""Views and their storages: where they lie, whether they meet, and how to pass them to native code."""
