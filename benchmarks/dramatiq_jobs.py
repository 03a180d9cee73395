"""The jobs as Dramatiq actors."""

import os

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

from benchmarks.by_hand import call_service, post_job

dramatiq.set_broker(RabbitmqBroker(url=os.environ["BROKER"]))


@dramatiq.actor(queue_name="jobs")
def rest(body: str) -> None:
    assert post_job(body)


@dramatiq.actor(queue_name="jobs")
def soap(body: str) -> None:
    assert call_service(body)
