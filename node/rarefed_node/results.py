"""The site's own figures for each finished model, including those that it may not publish."""

from pathlib import Path

from rarefed_node import views
from rarefed_shared.errors import NotFoundError
from rarefed_shared.model.file import Card
from rarefed_shared.results import Performance
from rarefed_shared.service.files import write_private


class Results:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def keep(self, card: Card, performance: Performance) -> None:
        about = card.model_dump(include={"run_id", "study", "round", "sha256"})
        result = views.OwnResult(**about, performance=performance)
        write_private(
            self._folder / card.run_id / f"{card.round}.json", result.model_dump_json().encode()
        )

    def of_run(self, run_id: str) -> list[views.OwnResult]:
        files = (self._folder / run_id).glob("[0-9]*.json")
        if results := [views.OwnResult.model_validate_json(file.read_bytes()) for file in files]:
            return sorted(results, key=lambda one: -one.round)
        raise NotFoundError(
            "The node has no figures for this run. `rarefed node models` lists its models; those "
            "from 0.1.0 came without."
        )
