program timed
  implicit none
  integer :: timer(2) = [0, 0], size(2) = [0, 0], phase(2) = [0, 0], step
  character(len=20) :: padded = '  padded name'
  save timer, size, phase

  call tau_profile_init()
  call tau_profile_set_node(0)
  call tau_metadata('solver', 'cg')
  call tau_register_event(size, 'size')
  do step = 5, 6
    call tau_phase_dynamic_iter(step, phase, 'step')
    call tau_phase_start(phase)
    call tau_profile_timer(timer, 'SOLVE')
    call tau_profile_start(timer)
    call tau_start(padded)
    call tau_event(size, dble(step))
    call tau_stop('padded name')
    call tau_profile_stop(timer)
    call tau_phase_stop(phase)
  end do
end program
