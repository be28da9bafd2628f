<?xml version="1.0" encoding="UTF-8"?>
<!-- The joints of gfdeploy's body models, as markers on the full-body model of Rajagopal et al. (2016).
     A limb's joint is at its body's origin, but a knee is in line with the hip and the ankle of a straight leg.
     Heels and toes are in the TRC files of body-feet. -->
<OpenSimDocument Version="40000">
  <MarkerSet name="gfdeploy">
    <objects>
      <Marker name="pelvis">
        <socket_parent_frame>/bodyset/pelvis</socket_parent_frame>
        <location>-0.056 -0.078 0</location>
      </Marker>
      <Marker name="spine">
        <socket_parent_frame>/bodyset/torso</socket_parent_frame>
        <location>0.024 0.106 0</location>
      </Marker>
      <Marker name="thorax">
        <socket_parent_frame>/bodyset/torso</socket_parent_frame>
        <location>0.003 0.372 0</location>
      </Marker>
      <Marker name="head">
        <socket_parent_frame>/bodyset/torso</socket_parent_frame>
        <location>0.08 0.56 0</location>
      </Marker>
      <Marker name="right_hip">
        <socket_parent_frame>/bodyset/femur_r</socket_parent_frame>
        <location>0 0 0</location>
      </Marker>
      <Marker name="right_knee">
        <socket_parent_frame>/bodyset/tibia_r</socket_parent_frame>
        <location>-0.005 0 0</location>
      </Marker>
      <Marker name="right_ankle">
        <socket_parent_frame>/bodyset/talus_r</socket_parent_frame>
        <location>0 0 0</location>
      </Marker>
      <Marker name="right_heel">
        <socket_parent_frame>/bodyset/calcn_r</socket_parent_frame>
        <location>0 0 0</location>
      </Marker>
      <Marker name="right_toe">
        <socket_parent_frame>/bodyset/calcn_r</socket_parent_frame>
        <location>0.215 0 -0.01</location>
      </Marker>
      <Marker name="right_shoulder">
        <socket_parent_frame>/bodyset/humerus_r</socket_parent_frame>
        <location>0 0 0</location>
      </Marker>
      <Marker name="right_elbow">
        <socket_parent_frame>/bodyset/ulna_r</socket_parent_frame>
        <location>0 0 0</location>
      </Marker>
      <Marker name="right_wrist">
        <socket_parent_frame>/bodyset/hand_r</socket_parent_frame>
        <location>0 0 0</location>
      </Marker>
      <Marker name="left_hip">
        <socket_parent_frame>/bodyset/femur_l</socket_parent_frame>
        <location>0 0 0</location>
      </Marker>
      <Marker name="left_knee">
        <socket_parent_frame>/bodyset/tibia_l</socket_parent_frame>
        <location>-0.005 0 0</location>
      </Marker>
      <Marker name="left_ankle">
        <socket_parent_frame>/bodyset/talus_l</socket_parent_frame>
        <location>0 0 0</location>
      </Marker>
      <Marker name="left_heel">
        <socket_parent_frame>/bodyset/calcn_l</socket_parent_frame>
        <location>0 0 0</location>
      </Marker>
      <Marker name="left_toe">
        <socket_parent_frame>/bodyset/calcn_l</socket_parent_frame>
        <location>0.215 0 0.01</location>
      </Marker>
      <Marker name="left_shoulder">
        <socket_parent_frame>/bodyset/humerus_l</socket_parent_frame>
        <location>0 0 0</location>
      </Marker>
      <Marker name="left_elbow">
        <socket_parent_frame>/bodyset/ulna_l</socket_parent_frame>
        <location>0 0 0</location>
      </Marker>
      <Marker name="left_wrist">
        <socket_parent_frame>/bodyset/hand_l</socket_parent_frame>
        <location>0 0 0</location>
      </Marker>
    </objects>
  </MarkerSet>
</OpenSimDocument>
