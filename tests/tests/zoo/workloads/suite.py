"""A pytest suite that starts processes and captures their output, for about two seconds."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def make_test(number: int) -> Callable[[Path, Any], None]:
    def test(tmp_path: Path, capfd: Any) -> None:
        Path("begun").touch()
        # However slow the forks are, the last test is yet to end.
        while number == 59 and not Path("go").exists():
            time.sleep(0.05)
        (tmp_path / "number").write_text(str(number))
        subprocess.run(["sh", "-c", "sleep 0.02; cat number"], cwd=tmp_path, check=True)
        assert capfd.readouterr().out == str(number)

    return test


globals().update({f"test_{number}": make_test(number) for number in range(60)})
