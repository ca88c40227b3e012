"""Where each server listens unless it is told otherwise. Several share a port."""

from engines.inference import KNOWN

USUAL_PORTS = {engine.title: engine.usual_ports for engine in KNOWN}
