"""Publishing the dataset on the Hugging Face Hub."""

import json

from huggingface_hub import HfApi

from rca_fab_bench.errors import BenchError
from rca_fab_bench.generator.checks import dataset_checks
from rca_fab_bench.generator.configs import VERSION
from rca_fab_bench.generator.parquet import MANIFEST, PUBLISHED_FOLDER
from rca_fab_bench.tasks import freeform


def publish(repo_id: str, *, private: bool = False, token: str | None = None) -> str:
    """Upload the published files to the dataset `repo_id`, tag them with their version, and return its URL.

    With `private`, a repository that is public is refused. Without it, a new one has its owner's default visibility.
    `token` defaults to the Hub's stored login.
    """
    if failed := [name for name, passed in dataset_checks().items() if not passed]:
        raise BenchError(
            f"Nothing was uploaded, because the dataset fails these checks: {'; '.join(failed)}."
        )
    freeform.read()  # refuses changed records
    files = [*json.loads((PUBLISHED_FOLDER / MANIFEST).read_bytes())["files"], MANIFEST]
    api = HfApi(token=token)
    try:
        repo = api.create_repo(repo_id, repo_type="dataset", private=private or None, exist_ok=True)
        if private and not api.dataset_info(repo.repo_id).private:
            raise BenchError(
                "it is public, so nothing was uploaded. Make it private, or choose another name."
            )
        api.upload_folder(
            repo_id=repo.repo_id,
            repo_type="dataset",
            folder_path=PUBLISHED_FOLDER,
            allow_patterns=files,
            commit_message=f"Release {VERSION}",
        )
        api.create_tag(repo.repo_id, repo_type="dataset", tag=f"v{VERSION}", exist_ok=True)
    except Exception as error:  # the HTTP library, and so its errors, differ between huggingface-hub versions
        raise BenchError(f"Could not publish to {repo_id}: {error}") from error
    return str(repo)
