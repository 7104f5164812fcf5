"""Stand-ins for the deque, the list and the arrays that a replay memory keeps its steps in.

Import them from `goreplay`. Stored pickles name the modules of this package, so those must stay.
"""
