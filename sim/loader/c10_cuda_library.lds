{
  global: accel_simulator_*;
  local: *;
};
