"""The addresses of a job's page, and of its pictures."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, BackgroundTasks, Depends, Query, Request, Response
from starlette.datastructures import QueryParams

from agent.console.auth.access import SignedIn
from agent.console.viewing.viewer import Viewer, Window
from agent.console.views.job_page import job_for, job_page

router = APIRouter()
Axis = Annotated[int, Query(ge=0, le=2)]
Index = Annotated[int, Query(ge=0, le=10**6)]
NOT_YET = "Your decision has not been carried out yet. Check it, then press its button again."


@router.get("/jobs/{job_id}")
def show(request: Request, user: SignedIn, job_id: int, later: BackgroundTasks) -> Response:
    later.add_task(request.app.state.viewers.prepare, job_for(user, job_id))
    if draft := user.drafts.pop(request.url.path, ""):
        return job_page(request, user, job_id, QueryParams(draft), NOT_YET)
    return job_page(request, user, job_id)


def viewer_of(request: Request, user: SignedIn, job_id: int) -> Viewer:
    viewer: Viewer = request.app.state.viewers.of(job_for(user, job_id))
    return viewer


Viewing = Annotated[Viewer, Depends(viewer_of)]


@router.get("/jobs/{job_id}/scan")
def scan(viewer: Viewing) -> dict[str, Any]:
    return viewer.describe()


@router.get("/jobs/{job_id}/overlays")
def overlays(viewer: Viewing) -> dict[str, Any]:
    """Once this has answered, a picture need not be bare to be quick."""
    return {
        "has_pet": bool(viewer.pet_ids and viewer.pet),
        "gaps": viewer.places_apart(),
        "folds": viewer.places_of_folds(),
    }


@router.get("/jobs/{job_id}/slice")
def one_slice(
    viewer: Viewing, axis: Axis, index: Index, window: Window, bare: bool = False
) -> dict[str, Any]:
    return viewer.cut(axis, index, window, bare)


def viewer_of_both(user: SignedIn, viewer: Viewing) -> Viewer:
    """The earlier scan is of another study, so its viewing has an audit entry of its own."""
    user.record_view(viewer.earlier_series(), job=viewer.job.id, earlier_scan=True)
    return viewer


Comparing = Annotated[Viewer, Depends(viewer_of_both)]


@router.get("/jobs/{job_id}/earlier")
def earlier_slice(
    viewer: Comparing, axis: Axis, x: Index, y: Index, z: Index, window: Window
) -> dict[str, Any]:
    return viewer.earlier_cut(axis, (x, y, z), window)


@router.get("/jobs/{job_id}/fused")
def fused_slice(
    viewer: Comparing, axis: Axis, index: Index, window: Window, bare: bool = False
) -> dict[str, Any]:
    return viewer.fused_cut(axis, index, window, bare)
