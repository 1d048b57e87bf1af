"""One patient's pages: their visits and volumes, and what each rule made of a study.

An address holds the patient's random key, so that a browser's history holds no ID.
"""

from __future__ import annotations

from fastapi import APIRouter, HTTPException, Request, Response
from sqlalchemy import select

from agent.archive.patients import keys_of_patient
from agent.archive.tables import Dose, Fetch, Job, Series
from agent.console.auth.access import SignedIn
from agent.console.templating import render
from agent.reports import charts
from agent.reports.cohort import table, trend
from agent.reports.dose import plans as dose_plans
from agent.reports.dose.charts import dose_volume, place_of
from agent.reports.dose.history import History, history_of
from agent.reports.dose.risk import load_risk_models, quantec_of
from agent.reports.listings.jobs import JobFilter, list_job
from agent.reports.listings.patient_names import names_of, namesakes_of
from agent.reports.listings.series import closest_verdict, list_series
from pipelines.contract import InputError

router = APIRouter()


@router.get("/patients/{key}")
def patient(request: Request, user: SignedIn, key: str) -> Response:
    query = select(Series).where(Series.patient_key.in_(keys_of_patient(key)))
    query = query.order_by(Series.study_date.desc(), Series.study_uid, Series.first_arrival)
    with user.archive.reading() as db:
        series = db.scalars(query).all()
        if not series:
            raise HTTPException(404, "The archive holds no such patient.")
        jobs = [
            list_job(job)
            for job in db.scalars(
                JobFilter().query().where(Job.patient_key.in_(keys_of_patient(key)))
            )
        ]
        history, config = history_of(db, key), request.app.state.health.live.config
        points = trend.points_in(history)
        notes = trend.notes_in(history)
        names = names_of(db, key)
        namesakes = namesakes_of(db, series[0].patient)
        plans = [
            plan_of(history, planning, dose)
            for planning in dose_plans.plannings_of(history)
            for dose in planning.doses
        ]
        try:
            models, model_fault = load_risk_models(config.risk_models), ""
        except InputError as error:
            models, model_fault = load_risk_models(), str(error)
        summary = table.table_of(history, config.spellings, models=models)
    user.record_view(series[0], page="patient")
    user.record_listing("patient", (each.patient_key for each in namesakes))
    listed = [list_series(row) for row in series]
    chart = charts.embedded(trend.chart(points)) if points else None
    glands = [each for each in table.last_changes(summary.rows) if plans or table.has_changed(each)]
    return render(
        request,
        "patient",
        first=series[0],
        series=listed,
        jobs=jobs,
        points=points,
        chart=chart,
        notes=notes,
        names=names,
        namesakes=namesakes,
        plans=plans,
        course=summary.course,
        doses=summary.doses,
        risks=summary.risks,
        quantec=quantec_of(summary.doses),
        model_fault=model_fault,
        glands=[(each, table.has_changed(each)) for each in glands],
    )


def plan_of(history: History, planning: dose_plans.Planning, dose: Dose) -> dict[str, object]:
    figures = dose_plans.standing_figures(history, dose)
    rows = sorted(
        dose_plans.rows_of(dose, figures), key=lambda row: place_of(row.statistics.structure)
    )
    curves = [row.statistics for row in rows if row.statistics.curve_gy]
    return {
        "dose": dose,
        "day": planning.day,
        "rows": rows,
        "problems": [problem for each in figures for problem in each.problems],
        "chart": charts.embedded(dose_volume([("", (), curves)])) if curves else None,
    }


@router.get("/patients/{key}/study")
def study(request: Request, user: SignedIn, key: str, uid: str) -> Response:
    query = select(Series).filter_by(study_uid=uid).order_by(Series.first_arrival)
    query = query.where(Series.patient_key.in_(keys_of_patient(key)))
    with user.archive.reading() as db:
        series = db.scalars(query).all()
        if not series:
            raise HTTPException(404, "The archive holds no such study.")
        listed = [list_series(row, db.get(Fetch, row.uid)) for row in series]
        ids = {verdict.job for each in listed for verdict in each.verdicts} - {None}
        jobs = {job.id: list_job(job) for job in db.scalars(select(Job).where(Job.id.in_(ids)))}
        names = names_of(db, key)
        namesakes = namesakes_of(db, series[0].patient)
    user.record_view(series[0], study=uid)
    user.record_listing("study", (each.patient_key for each in namesakes))
    return render(
        request,
        "study",
        first=series[0],
        series=listed,
        jobs=jobs,
        names=names,
        namesakes=namesakes,
        closest_verdict=closest_verdict,
    )
