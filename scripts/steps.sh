# Runs a script's steps a few at a time. A step's output is printed when the step ends, and every step's time when the
# script ends. Source this file, call `start COMMAND...` for each step, and `finish` to wait for those that have started.

# One step more than there are cores, as steps also wait. A step with Spark takes gigabytes, so there are at most four.
steps_at_once=$(($(nproc) < 3 ? $(nproc) + 1 : 4))
steps_folder=$(mktemp -d)
declare -A step_names=() step_starts=()
step_times=()
has_failed_step=0

start() {
    while [[ ${#step_names[@]} -ge $steps_at_once ]]; do finish_one; done
    # A process group of its own lets all of a step be stopped.
    set -m
    (exec >"$steps_folder/$BASHPID" 2>&1 </dev/null; "$@") &
    set +m
    step_names[$!]="$*"
    step_starts[$!]=$SECONDS
    echo "started: $*" >&2
}

# Prints the process id of a step that has ended. Bash's own `wait -n` overlooks a step that ended before it was called.
ended_step() {
    while sleep 0.2; do
        for step in "${!step_names[@]}"; do kill -0 "$step" 2>/dev/null || { echo "$step"; return; }; done
    done
}

finish_one() {
    local step outcome=passed
    step=$(ended_step)
    wait "$step" || outcome=FAILED has_failed_step=1
    step_times+=("$(printf '%5d s  %s  %s' $((SECONDS - step_starts[$step])) $outcome "${step_names[$step]}")")
    printf '\n== %s\n' "${step_times[-1]}"
    cat "$steps_folder/$step"
    unset "step_names[$step]"
}

# Later steps may need what the earlier ones built, so the script ends here if one has failed.
finish() {
    while [[ ${#step_names[@]} -gt 0 ]]; do finish_one; done
    [[ $has_failed_step == 0 ]] || exit 1
}

end_steps() {
    for group in "${!step_names[@]}"; do kill -- "-$group" 2>/dev/null || true; done
    rm -rf "$steps_folder"
    printf '\n== %d min %d s in all\n' $((SECONDS / 60)) $((SECONDS % 60))
    printf '%s\n' "${step_times[@]}" | sort -rn
}
trap end_steps EXIT
