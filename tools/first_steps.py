"""The README's code and the command line, as an installed copy must run them.

With `--extras` all of it works. Without, whatever needs an extra names it.
"""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

README = (Path(__file__).parent.parent / "README.md").read_text("utf-8")
BLOCKS = re.findall(r"^```python\n(.*?)^```$", README, re.MULTILINE | re.DOTALL)
COMMAND, URL = Path(sys.executable).with_name("bayesarms"), "sqlite:///bandits.db"


def command(*arguments, code=0):
    result = subprocess.run([COMMAND, *arguments], capture_output=True, text=True, timeout=120)
    said = result.stdout + result.stderr
    assert result.returncode == code and "Traceback" not in said, said
    return said


def without_extras():
    for optional in ("matplotlib", "pandas", "polars", "pyarrow", "sqlalchemy", "starlette"):
        assert importlib.util.find_spec(optional) is None, f"{optional} is installed"
    for block in BLOCKS:
        try:
            exec(block, {})
        except ImportError as error:
            assert "bayesarms.serving" in block and "bayesarms[sql]" in str(error), error
        else:
            assert "bayesarms.serving" not in block, "Serving ran without its extra"
    for arguments, extra in [
        (["list", URL], "sql"),
        (["status", URL, "default"], "sql"),
        (["dashboard", URL], "dashboard"),
    ]:
        said = command(*arguments, code=2)
        assert f"bayesarms[{extra}]" in said, said


def with_extras():
    for block in BLOCKS:
        exec(block, {})
    assert "default" in command("list", URL)
    assert "discount" in command("status", URL, "default")
    command("pause", URL, "default", "gift")
    assert "Paused arm 'gift'" in command("history", URL, "default")

    import bayesarms.experiments

    verdict = bayesarms.experiments.compare(
        arm=["A", "B"], reward=[100, 200], trials=[5000, 5000], control="A"
    )
    assert "beats the control" in verdict.to_html()  # the templates were installed

    arguments = [COMMAND, "dashboard", URL, "--port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            with build_opener(ProxyHandler({})).open(address, timeout=60) as page:
                assert "default" in page.read().decode()
        finally:
            server.terminate()


assert BLOCKS and "dashboard" in command("--help")
if "--extras" in sys.argv:
    with_extras()
else:
    without_extras()
print("The README and the command line do as they should")
