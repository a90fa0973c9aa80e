"""``synthct label``: MONAI Label's own server, which by itself would answer any machine and any web page."""

import json
import logging
import os
import socket
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from synthct.errors import Refusal
from synthct.files import terminating_cleanly
from synthct.io.formats import WRITABLE
from synthct.logs import quietly
from synthct.settings import Config

HOST = "127.0.0.1"

logger = logging.getLogger(__name__)


def serve(studies: Path | None, port: int, models: Sequence[Path], method: str, settings: Config) -> None:
    """Until it is interrupted. Uploads, results and logs lie in one private folder, which is then removed."""
    _require_free(port)
    if studies:
        _check_studies(studies)
    with terminating_cleanly(), tempfile.TemporaryDirectory(prefix="synthct-", ignore_cleanup_errors=True) as name:
        app = Path(name).resolve()
        tempfile.tempdir = name
        (app / "main.py").write_text("from synthct.integrations.label_app import SyntheticCTApp\n", encoding="utf-8")
        (app / "studies").mkdir()
        folder = (studies or app / "studies").resolve()
        conf = json.dumps({"models": list(models), "method": method, "settings": settings}, default=str)
        os.environ |= {  # Label reads them when it is imported
            "MONAI_LABEL_SESSION_PATH": str(app / "sessions"),
            "MONAI_LABEL_DATASTORE_FILE_EXT": json.dumps([f"*{suffix}" for suffix in WRITABLE]),
        }
        with quietly():
            from monailabel.app import app as server
            from monailabel.interfaces.utils.app import app_instance
            from monailabel.main import Main
            from starlette.middleware.trustedhost import TrustedHostMiddleware

        server.user_middleware.clear()  # its only one lets any site's pages read the answers
        server.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])
        app_instance(str(app), str(folder), {"synthct": conf})  # now, so that a bad model is refused in plain words
        logger.info(f"MONAI Label is starting at http://{HOST}:{port}. Ctrl-C stops it.")
        label = Main(logging.WARNING)
        options = ["--app", app, "--studies", folder, "--host", HOST, "--port", port, "--conf", "synthct", conf]
        arguments = label.args_parser().parse_args(["start_server", "--verbose", "WARNING", *map(str, options)])
        label.action_start_server(arguments)


def _check_studies(folder: Path) -> None:
    """Label names a scan without its suffix, and of two with one name would silently serve either."""
    names = Counter(path.name.removesuffix(suffix) for suffix in WRITABLE for path in folder.glob(f"*{suffix}"))
    if twice := [name for name, count in names.items() if count > 1]:
        raise Refusal(f"{folder} has several scans named {twice[0]}. Rename one.")
    if not names:
        logger.warning(f"{folder} has no scan yet. Label does not look into subfolders.")


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise Refusal(f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). Choose another --port.") from None
