"""Whether a place in an answer is quoted: in a fence, inline code, quotation marks, a block quote or indented code.

Where Markdown is in doubt, the place is quoted. All but a fence end at a blank line.
"""

QUOTES = {'"': '"', "'": "'", "“": "”", "‘": "’", "„": "“", "«": "»", "「": "」", "『": "』"}
APOSTROPHES = "'’"
THINK = "<think>"
THINK_END = "</think>"
CODE_INDENT = 4
OPEN_VALUES = (("<parameter", "</parameter>"), ("<arg_value>", "</arg_value>"))  # of a call that is written as text


class Quoting:
    def __init__(self) -> None:
        self.thinks = False  # inside an inline <think> block
        self.said = 0  # characters outside such blocks, whitespace aside
        self.is_line_start = True
        self._indent = 0
        self._recent = ""
        self._run = ""  # of backticks or tildes
        self._run_starts_line = False
        self._fence = ""
        self._fence_indent = 0
        self._is_fence_line = False
        self._fence_may_end = False
        self._code = self._closing_quote = ""
        self._is_quoted_block = False

    @property
    def is_quoted(self) -> bool:
        """Asked before a character that is no backtick or tilde."""
        self._end_run()
        return bool(self._fence or self._code or self._closing_quote or self._is_quoted_block) or (
            self._indent >= CODE_INDENT
        )

    def read(self, text: str) -> None:
        for char in text:
            if self._run and char != self._run[0]:
                self._end_run()
            if char.isspace():
                self._space(char)
            else:
                self._mark(char)
            if self._closing_quote:
                self._end_single_quote(char)
            self._recent = self._recent[-len(THINK_END) :] + char
            if char == ">":
                self._tag()

    def _space(self, char: str) -> None:
        if char != "\n":
            self._indent += self.is_line_start * (CODE_INDENT if char == "\t" else 1)
            return
        if self._fence_may_end:
            self._fence = ""
        if self.is_line_start:
            self._end_paragraph()
        self.is_line_start = True
        self._indent = 0
        self._is_fence_line = False
        self._fence_may_end = False

    def _mark(self, char: str) -> None:
        if char in "`~":
            self._run_starts_line = self._run_starts_line if self._run else self.is_line_start
            self._run = self._run[:64] + char
        elif not (self._fence or self._code):
            self._prose(char)
        self.said += not self.thinks
        self.is_line_start = self._fence_may_end = False

    def _prose(self, char: str) -> None:
        before = self._recent[-1:]
        # The later lines of an indented call may have no indent, and one of them may be an opener too.
        if self.is_line_start and (char == ">" or (char == "<" and self._indent >= CODE_INDENT)):
            self._is_quoted_block = True
        elif char == self._closing_quote and char not in APOSTROPHES:
            self._closing_quote = ""
        elif char in QUOTES and not self._closing_quote:
            is_apostrophe_or_inch = (char == "'" and before.isalnum()) or (char == '"' and before.isdigit())
            self._closing_quote = "" if is_apostrophe_or_inch else QUOTES[char]

    def _end_single_quote(self, char: str) -> None:
        """Only what follows tells a closing mark from an apostrophe."""
        ends_word = len(self._recent) > 1 and not self._recent[-2].isspace() and (char.isspace() or char in ".,:;!?)")
        if ends_word and self._closing_quote in APOSTROPHES and self._recent[-1] == self._closing_quote:
            self._closing_quote = ""

    def _end_run(self) -> None:
        run = self._run
        self._run = ""
        if self._fence:
            if run.startswith(self._fence) and self._is_fence_line:
                self._fence = ""
            elif run.startswith(self._fence):
                self._fence_may_end = self._run_starts_line and self._indent < self._fence_indent + CODE_INDENT
        elif self._code and not (len(run) >= 3 and self._run_starts_line):
            self._code = "" if run == self._code else self._code
        elif len(run) >= 3:
            self._fence = run
            self._fence_indent = self._indent
            self._is_fence_line = True
            self._code = ""
        elif run.startswith("`"):
            self._code = run

    def _tag(self) -> None:
        if self._recent.endswith(THINK) and not self.thinks and not self.is_quoted:
            self.thinks = True
            self.said = self.said - len(THINK)
        elif self._recent.endswith(THINK_END) and self.thinks and not (self._fence or self._code):
            self._end_paragraph()
            self.thinks = False
            self.is_line_start = True
            self._indent = 0

    def _end_paragraph(self) -> None:
        self._code = self._closing_quote = ""
        self._is_quoted_block = False


def is_quoted(before: str) -> bool:
    """Whether what follows this text is quoted, in a JSON string, or in a call's argument."""
    quoting = Quoting()
    quoting.read(before)
    is_in_a_string = before.rpartition("\n")[2].replace("\\\\", "").replace('\\"', "").count('"') % 2 == 1
    is_in_a_value = any(before.count(opener) > before.count(closer) for opener, closer in OPEN_VALUES)
    return quoting.is_quoted or is_in_a_string or is_in_a_value
