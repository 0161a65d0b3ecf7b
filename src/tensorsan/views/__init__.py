"""Views and their storages: where they lie, whether they meet, and how to hand them to native code."""
