"""Text in and out, around the loop of generation in libWeft.so."""
