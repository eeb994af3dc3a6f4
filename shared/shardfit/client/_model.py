"""Keeps old pickles loading: those of release 28190f2 name this module. Nothing else imports it."""

from shardfit.client.model import Model

__all__ = ["Model"]
