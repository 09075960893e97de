"""What loopcraft.toml may set for this lesson."""

from pydantic import BaseModel


class Settings(BaseModel):
    #: The project's paragraph on coding assistants, in Markdown.
    assistant_policy: str = (
        "You may use a coding assistant to explain TVM and PyTorch, to find the cause of an error, to write "
        "tests and measurements, and to review your code. The design is yours, and so is the code that "
        "fuses, lays out and tiles: do not have an assistant write that, or your report. Say in the report "
        "what you used one for. You must be able to explain any line that you hand in. Most assistants know "
        "an older TVM, so run what they tell you."
    )
