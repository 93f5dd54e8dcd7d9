"""What zensical.toml calls while it builds the manual."""

import re

import griffe

DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class Tidy(griffe.Extension):
    """Tidy what mkdocstrings reads from the source, for the API reference."""

    def on_instance(self, *, obj, **_):
        """Show examples as code. Markdown would read each `>>>` as three quotations."""
        if obj.docstring:
            obj.docstring.value = DOCTEST.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)

    def on_class_members(self, *, cls, **_):
        """Drop private attributes, which would show among a dataclass's parameters."""
        for name, member in list(cls.members.items()):
            if re.match("_[a-z]", name) and not member.is_alias and member.is_attribute:
                del cls.members[name]
