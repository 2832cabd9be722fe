"""A Jupyter Server extension that keeps what was typed or shown in the workbook's widgets out of saved notebooks.

With "Save Widget State Automatically" switched on, JupyterLab would write every chat into the notebook's file.
"""

from typing import Any

STATE = "application/vnd.jupyter.widget-state+json"
WIDGET_CLASS = "memlib-widget"


def drop_widget_state(model: dict[str, Any], **_: Any) -> None:
    """A notebook with none of our widgets is left as it is."""
    if model.get("type") == "notebook" and model.get("content"):
        metadata = model["content"].get("metadata", {})
        saved = metadata.get("widgets", {}).get(STATE, {}).get("state", {})
        if any(WIDGET_CLASS in one.get("state", {}).get("_dom_classes", ()) for one in saved.values()):
            del metadata["widgets"]


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    server.contents_manager.register_pre_save_hook(drop_widget_state)
