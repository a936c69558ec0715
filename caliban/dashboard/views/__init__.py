"""Builds the values that the page shows. `page/data/types.d.ts` describes each of them."""

from typing import Any

Json = dict[str, Any]
