use cudapool::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::support::{Outcome, Stream, active, alone, with_streams};

/// What a mirror should hold, and which transfers it should have made.
struct Model {
    value: u8,
    valid: [bool; 2],
    transfers: [u64; 2],
}

impl Model {
    fn read(&mut self, side: Side) -> [u8; 32] {
        self.transfers[side as usize] += u64::from(!std::mem::replace(&mut self.valid[side as usize], true));
        [self.value; 32]
    }

    fn write(&mut self, side: Side, value: u8) -> [u8; 32] {
        (self.value, self.valid) = (value, [side == Side::Host, side == Side::Device]);
        [value; 32]
    }
}

fn follow(steps: &[(u8, u8)], streams: [&Stream; 2]) -> Outcome {
    let mut mirror = Request::new().mirror::<u8>(Some(streams[0]), 32)?;
    let mut model = Model { value: 0, valid: [true, false], transfers: [0; 2] };
    for &(step, value) in steps {
        let stream = streams[usize::from(value % 2)];
        match step {
            0 => assert_eq!(mirror.host()?, model.read(Side::Host)),
            1 => {
                let mut seen = SystemBuffer::zeroed(32)?;
                stream.memcpy_dtoh(&mirror.device(stream)?, &mut seen)?;
                assert_eq!(*seen, model.read(Side::Device));
            }
            2 => mirror.overwrite_host()?.copy_from_slice(&model.write(Side::Host, value)),
            3 => {
                // The other stream makes the write, so the mirror learns of it only through cudarc.
                let source = DeviceBuffer::from_slice(stream, &model.write(Side::Device, value))?;
                streams[0].memcpy_dtod(&source, &mut mirror.overwrite_device(stream)?)?;
            }
            4 => {
                assert_eq!(mirror.host_mut()?, model.read(Side::Host));
                model.write(Side::Host, model.value);
            }
            5 => {
                let mut copy = Mirror::zeroed(32)?;
                copy.copy_from(&mirror)?;
                assert_eq!(copy.state().device_to_device, u64::from(model.valid[1]));
                assert_eq!(copy.host()?, [model.value; 32]);
            }
            _ => {
                mirror.evict()?;
                model.read(Side::Host);
                model.valid[1] = false;
                assert_eq!(active(Kind::Device), 0);
            }
        }
        let state = mirror.state();
        assert_eq!([state.host_valid, state.device_valid], model.valid);
        assert_eq!([state.to_host, state.to_device], model.transfers);
    }
    Ok(())
}

#[test]
fn a_mirror_follows_its_model() {
    with_streams(|first, second| {
        let config = Config { cases: 40, failure_persistence: None, ..Config::default() };
        let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
        Ok(runner.run(&prop::collection::vec((0..7u8, any::<u8>()), 0..25), |steps| {
            follow(&steps, [first, second]).map_err(|error| TestCaseError::fail(error.to_string()))
        })?)
    });
}

#[test]
fn flags_can_be_set_by_hand() {
    with_streams(|stream, _| {
        let mut array = [1u8; 4];
        let mut mirror = Mirror::over(&mut array);
        assert!(mirror.validate(Side::Device).is_err());
        mirror.invalidate(Side::Host)?;
        assert!(mirror.device(stream).unwrap_err().message().contains("neither side"));
        mirror.overwrite_device(stream)?;
        assert_eq!(mirror.host()?, [0; 4]);
        Ok(())
    });
}

#[test]
fn the_host_side_needs_no_gpu() {
    alone(&[("CUDAPOOL_SIM_DEVICES", "0")], || {
        let (mut mirror, mut copy) = (Mirror::<f64>::zeroed(3)?, Mirror::zeroed(3)?);
        mirror.host_mut()?[1] = 2.5;
        mirror.evict()?;
        copy.copy_from(&mirror)?;
        assert_eq!(copy.host()?, [0.0, 2.5, 0.0]);
        assert_eq!(stats(None).unwrap_err().code(), Code::NO_DEVICE);
        Ok(())
    });
}
