#!/bin/bash
# A rank that speaks PMI 1 to Hydra itself, because Debian's MPICH (ch4:ucx) cannot spawn. It prints
# "member PID WORLD RANK", where WORLD is its first argument, and waits for the file `go`.
# In the world `parent`, rank 0 spawns two further worlds of two ranks each.
ask() {
	printf '%s\n' "$@" >&"$PMI_FD"
	read -r -u "$PMI_FD"
}

ask 'cmd=init pmi_version=1 pmi_subversion=1'
if [ "$1 $PMI_RANK" = 'parent 0' ]; then
	for world in first-spawn second-spawn; do
		request=$(printf '%s\n' mcmd=spawn nprocs=2 "execname=$0" totspawns=1 spawnssofar=1 \
			"arg1=$world" argcnt=1 preput_num=0 info_num=0 endcmd)
		/bin/echo "$request" >&"$PMI_FD" # in one write
		read -r -u "$PMI_FD"
	done
fi
echo "member $$ $1 $PMI_RANK"
until [ -e go ] || ((SECONDS > 600)); do sleep 0.05; done
ask cmd=finalize
