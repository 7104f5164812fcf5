"""The boundary with Go: the only package that sees gopy, spans, a root or a buffer's lock."""
