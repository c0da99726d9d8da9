#!/bin/sh
# /usr/local/bin/monitor, for sudo: a command gets the service's user, database and secrets.
set -ae
. /etc/monitor.env
LOGNAME=${SUDO_USER:-root} # the author in the audit trail
umask 077
exec setpriv --reuid monitor --regid monitor --init-groups /opt/monitor/bin/monitor "$@"
