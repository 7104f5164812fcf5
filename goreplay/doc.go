// Package goreplay is the facade that gopy binds, and the only code that sees Python's addresses.
//
// A buffer is named by the root address of its region. Open creates one or, in the fresh runtime
// of a forked child, attaches to one that exists. Calling with a root that is not open is an error.
//
// Arrays travel as args: the address of a table of spans, which Python's bridge builds and keeps
// alive for the length of the call. Each function's comment lists its spans, or
// package abi does. The engine checks their lengths, and keeps no use for them afterwards,
// except that the outputs of a job must stay in place until Wait returns.
//
// Calls on one buffer must not overlap: Python's bridge holds the buffer's lock around each. Calls on
// different buffers may. A shared buffer has a root in each process that has opened it, and one
// lock for them all, which Python's bridge provides.
//
// Every function returns a value with its error, since gopy's wrapper for a lone error leaks, and
// turns a panic into an error, since one would end the interpreter. A function keeps the GIL: beside
// a busy thread, getting it back costs far more than a short call does. The build binds each once
// more, with Long after its name, to release the GIL. One that is so named here always releases it.
package goreplay
