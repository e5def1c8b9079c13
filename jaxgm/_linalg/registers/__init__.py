"""Work on lanes, loops and all, as one launch on a GPU, with a thread for each lane.

XLA launches each step apart, through the card's memory, and asks the host before each turn of a
loop. Here the same source is rewritten entry by entry, and Pallas's Mosaic back end compiles that.

    marking   `in_registers`, and where it takes effect
    launch    the call to Pallas
    tables    a jaxpr, evaluated on single entries
    entries   their arithmetic
"""
