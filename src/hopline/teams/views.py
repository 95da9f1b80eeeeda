"""The console's pages for teams and their members."""

from fastapi import APIRouter

router = APIRouter(prefix="/teams", include_in_schema=False)
