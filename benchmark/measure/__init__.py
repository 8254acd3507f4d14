"""How time, memory, perplexity and the machine's limits are measured."""
