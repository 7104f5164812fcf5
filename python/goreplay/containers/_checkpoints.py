"""The `save` and `load` methods of the containers."""


class Checkpointed:
    pass
