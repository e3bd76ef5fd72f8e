"""Download a model's files from the Hugging Face Hub, through its client's cache."""

import contextlib
import pathlib
from collections.abc import Iterator

from debias_vae.errors import summarize_error

# With the client's five retries and their backoff, a silent server fails in 83 seconds.
_PROBE_TIMEOUT_SECONDS = 10.0
_MAX_TIMEOUT_SECONDS = 300


class HubUnavailableError(ConnectionError):
    """The hub could not be reached, or returned an error after the client's retries."""


@contextlib.contextmanager
def _limit_client_timeouts() -> Iterator[None]:
    """Cap the timeouts from the environment, which override arguments and can overflow `poll`."""
    from huggingface_hub import constants

    names = ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
    timeouts = {name: getattr(constants, name) for name in names}
    vars(constants).update({k: min(v, _MAX_TIMEOUT_SECONDS) for k, v in timeouts.items()})
    try:
        yield
    finally:
        vars(constants).update(timeouts)


def download_file(repository: str, filename: str, revision: str | None) -> pathlib.Path:
    """Download a file of a model, unless it is cached.

    Args:
      repository: the model's name on the hub.
      filename: the file's path in the repository.
      revision: a commit hash, or None for the main branch.

    Returns:
      The file's path in the cache.

    Raises:
      FileNotFoundError: if the repository has no such file.
      ValueError: if the repository does not exist or requires a login.
      HubUnavailableError: if the download fails for any other reason.
    """
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        cached = hub.try_to_load_from_cache(repository, filename, revision=revision)
        if isinstance(cached, str):
            return pathlib.Path(cached)
        if cached is None:  # otherwise the cache records that the file does not exist
            url = hub.hf_hub_url(repository, filename, revision=revision)
            # `hf_hub_download` retries too, but with a fixed timeout of a minute per attempt.
            with contextlib.suppress(errors.RemoteEntryNotFoundError):
                hub.get_hf_file_metadata(url, timeout=_PROBE_TIMEOUT_SECONDS, retry_on_errors=True)
            with _limit_client_timeouts(), contextlib.suppress(errors.RemoteEntryNotFoundError):
                return pathlib.Path(hub.hf_hub_download(repository, filename, revision=revision))
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise ValueError(
            "it is neither a directory nor an accessible model on the Hugging Face Hub (a private "
            "or gated model requires `hf auth login`)"
        ) from error
    except Exception as error:  # the client and its transports share no narrower base class
        raise HubUnavailableError(summarize_error(error)) from error
    raise FileNotFoundError(filename)
