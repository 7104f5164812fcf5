"""What differs by operating system. Each has one module here, which defines all of these names.

`posix` has what Linux and macOS do alike.
"""

import sys

if sys.platform == "win32":
    from . import windows as _system
elif sys.platform == "darwin":
    from . import macos as _system
else:
    from . import linux as _system

NAME: str = _system.NAME
# Whether `shared=True` and `directory=` work.
CAN_SHARE: bool = _system.CAN_SHARE

# The name of this machine.
host_name = _system.host_name
# As `os.register_at_fork`.
at_fork = _system.at_fork
# Whether a descendant of this process, given by its id, has not ended.
is_running = _system.is_running
# `end_process_tree(leader, mark)` kills a process that was started in a session of its own, with
# this value in the variable PROCESS_TREE, and all that it started.
end_process_tree = _system.end_process_tree
PROCESS_TREE = "GOREPLAY_PROCESS_TREE"
# Whether this process may reserve so many more bytes of addresses.
has_address_space = _system.has_address_space
# `load_copy(image, number, load)` calls `load` with a new path that holds the bytes of a library.
# No ancestor of this process has used the number.
load_copy = _system.load_copy
# Each limit on the memory that this process can still take: its bytes, and what sets it.
memory_bounds = _system.memory_bounds

# The Descriptor of a file to read. It never waits, as opening a named pipe would.
open_to_read = _system.open_to_read
# The free bytes on the disk of an open file, or infinity if the disk does not say.
free_space = _system.free_space
# `create_held(path, mode)` makes a new file, and holds it until it is closed or the process dies.
create_held = _system.create_held
# `remove_unless_held(path, if_unknown)`: the flag decides on a file system that cannot tell.
remove_unless_held = _system.remove_unless_held
# `replace_durably(file, name, target)` renames an open file over another. After a power cut the
# target is one of the two, whole.
replace_durably = _system.replace_durably
# A context that waits until no other process has locked this open file, and then has it locked.
locked_file = _system.locked_file

# Write one argument, and one command with a variable set, for the user's shell.
shell_word, with_variable = _system.shell_word, _system.with_variable
# The command that applies a patch from its input, in the current folder or in the given one.
patch_command = _system.patch_command
