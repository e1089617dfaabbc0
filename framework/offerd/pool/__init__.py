"""The offer pool: plain, synchronous state, and the actor that is its only writer."""
