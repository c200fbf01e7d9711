"""One module a framework: recognise a run's folder and report what it says. No SQL here."""
