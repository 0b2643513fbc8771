from .design import Design

class SettledDesign(Design):
    def __init__(self, swept: Design, passed: Design) -> None: ...
